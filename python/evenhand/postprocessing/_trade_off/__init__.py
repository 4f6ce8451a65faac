"""trade_off_curve: an optimizer's results over a range of `tol`."""
