"""`segment`: a class for every pixel from a few marks. Also the heat maps of `outliers --masks`."""
