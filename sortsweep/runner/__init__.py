"""What the commands share: checks before a start, running jobs or a final training, and a sweep's status.

`session.Session` joins the search, the engine and MLflow. A window's result passes through it like this:

1. A Ray worker reports the result, and the scheduler in `engine.tune` calls `JobQueue.window_done`.
2. The queue records the result in the study, and calls its `on_change` with the job.
3. That callback, in `Session.run`, makes a `RunView` with `tracking.view.job_view`, and calls `Recorder.show`.
4. The recorder's thread writes the rows to MLflow. The `tracking` package describes that part.

`final_training.FinalTraining` trains in this process, without Ray or a queue, and calls `Recorder.show` itself.
`publishing.publish` brings MLflow up to date when nothing is training. All three log inside a `with track(...)` block.
"""
