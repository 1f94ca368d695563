"""Fitted objects and their results: classes, picks, groups, copies and outliers."""
