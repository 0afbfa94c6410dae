"""Reading and writing scans, fields, tables and folders."""
