"""This package writes the folders that timm and transformers open. It needs no PyTorch."""
