"""What people read: comparisons, terminal tables, other formats, the HTML report and pictures."""
