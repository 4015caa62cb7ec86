"""What people read: terminal tables, other formats, the HTML report and pictures."""
