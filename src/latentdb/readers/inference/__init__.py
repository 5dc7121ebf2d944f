"""What the columns mean where no option says: their roles, and which name the same things."""
