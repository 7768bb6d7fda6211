"""Showing sweeps and trainings in MLflow. No other folder imports MLflow.

MLflow holds only a copy of what the study and the window store record. A sweep is an MLflow experiment with one
parent run, and each of its jobs is a child run. A final training is a single run.

A window's result becomes rows in MLflow like this:

1. The `runner` package opens a `with recorder.track(...)` block. Whenever a job changes, the runner builds a
   `view.RunView`, which says all that the job's run should show, and passes it to `Recorder.show`.
2. `Recorder.show` only queues the view. The recorder's thread passes it to `experiment.Experiment.show`.
3. `Experiment.show` compares the view with what MLflow holds, and writes what is missing. For each new window it
   uploads the heatmap from `artifacts`, then sends the rows from `entries.window_metrics` to `MlflowClient.log_batch`.

Importing MLflow takes seconds, so only `experiment` and `entries` import it at the top of the file, and the recorder
imports those on its own thread.
"""
