"""`count`: finding, classifying and counting objects, from clicks or boxes."""
