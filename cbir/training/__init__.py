"""Training and fitting of a Model. Only this and HardNet import torch."""
