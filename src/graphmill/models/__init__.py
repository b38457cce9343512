"""Using a trained model: opening it, predicting and exporting. None of this needs Prefect."""
