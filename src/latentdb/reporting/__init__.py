"""Pictures of a model, and the page that holds them."""
