"""DisparateImpactRemover: repairs each column independently."""
