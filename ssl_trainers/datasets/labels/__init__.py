"""Labels and annotations, and the folds that they are divided into."""
