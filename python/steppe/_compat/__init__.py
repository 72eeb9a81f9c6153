"""What lets steppe take PyTorch's place, or work beside it."""
