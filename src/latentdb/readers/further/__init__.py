"""Further data, in a form that was read before: new rows, cells to answer, and rows to fill."""
