"""`report`: one web page on what an encoder makes of some images."""
