"""Statistics that the audits and the post-processors share."""
