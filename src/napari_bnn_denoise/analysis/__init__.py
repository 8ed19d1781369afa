"""What a finished result says: measurements with error bars, the report and its picture."""
