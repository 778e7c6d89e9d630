"""Training in PyTorch: recipes, augmentation, losses and the loop."""
