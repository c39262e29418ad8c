"""Training of the dense descriptor. Only this and HardNet import torch."""
