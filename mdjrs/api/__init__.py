"""What users ask for, from files to files. The command line and `import mdjrs` both call it."""
