"""OpenWFEru's process journals."""
