"""The engine runs the search's jobs on Ray Tune.

A *job* is one training of a recipe with one seed (see `search/trial.py`). Each attempt at a job is one *Tune trial*, so
a job that is resumed or retried has several. Messages to the user say "trial" for a job.

Three kinds of process take part:

- The *driver* is the user's command. It holds the job queue and the study, and its engine code imports no torch.
- A *worker* is a Ray actor that trains one job at a time, on any node.
- The *store actor* runs on the driver's node. It reads and writes stored windows for the workers, and watches them.

`runner/session.py` calls the modules in this order:

1. `cluster.connect` starts a private Ray cluster or joins the user's. `guard` ends a private one with its driver.
2. `cluster.survey` runs `probe` on each node, to learn which cores, GPUs and versions it really has.
3. `placement.place` decides what each job gets. On a cluster that was joined, `autoscaling` asks for more nodes.
4. `store_actor.start_store_actor` starts the store actor.
5. `tune.run_tuner` runs jobs until the queue is empty. Tune calls `trainable.run_job` in a worker for each of them.
   `rounds` keeps that Tuner and its workers for the next queue, if the command has several.

`job` and `window_report` hold the values that the driver and the workers exchange, and `job_output` collects what a job
prints. To follow one job from the queue to a worker and back, start with the docstring of `tune.py`.

Ray reads some settings when it is imported, and `cluster.connect` sets them. So the modules that import Ray at the top,
such as `autoscaling`, `rounds`, `store_actor` and `tune`, must be imported only after that call.
"""
