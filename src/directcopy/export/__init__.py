"""An encoder's weights for stock timm, torchvision and ONNX Runtime.

Each format is a module with `SUFFIXES` (the first is the default), `require_fit(encoder)`,
`companions(target)`, `write(encoder, target)` and `loading(encoder, target)`.
"""
