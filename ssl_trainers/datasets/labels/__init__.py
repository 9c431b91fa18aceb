"""This package reads annotations, divides labels into folds, and adds noise to them."""
