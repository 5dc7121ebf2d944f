"""Safe plans: exact probabilities for conjunctive queries, from dense blocks of cells."""
