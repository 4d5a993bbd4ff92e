"""REDCap Custodian's job log."""
