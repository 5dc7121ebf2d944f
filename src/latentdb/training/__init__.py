"""One recipe, fitted to one database."""
