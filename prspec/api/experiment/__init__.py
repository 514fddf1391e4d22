"""What users do with labelled tables: train, cross-validate, score, summarise and predict."""
