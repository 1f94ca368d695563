"""Boxes around objects, each of which counts as an image: from tables, COCO, YOLO and numbered masks."""
