"""This package reads other frameworks' weights through the backbones' weight tables."""
