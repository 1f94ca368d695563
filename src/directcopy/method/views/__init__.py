"""Augmentation of whole batches on the training device, each image with its own random draw."""
