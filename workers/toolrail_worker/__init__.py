"""The worker: it takes attempts from Celery and runs the tools of one app.

    worker     Celery's consumer and the supervisor. It runs none of the users' code.
      nursery  imports the app once, forks runners, and kills what they leave behind
        runner   shared lane: many async calls on one event loop
        runner   isolated lane: one call at a time
        ...

Each lane has a pool of runners for each set of resources that tools need.

The nursery and the runners are in `runner/`. They never see the worker's credentials.
"""
