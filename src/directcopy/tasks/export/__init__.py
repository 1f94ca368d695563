"""`export`: an encoder or classifier for stock timm, torchvision or ONNX Runtime."""
