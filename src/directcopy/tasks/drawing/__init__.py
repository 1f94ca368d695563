"""Pictures and maps that several tasks write: contact sheets, legends, overlays and masks."""
