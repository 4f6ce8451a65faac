"""FairnessThresholder: reject-option classification, with MATLAB's interface."""
