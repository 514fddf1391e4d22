"""What programs call: estimators, model selection, model files, traces and boosting."""
