"""The peers of few.py. Each is a module with `answer(workload) -> Answers`.

A peer runs again when its own modules change, so every choice that shapes its answers belongs in
them. workload.py and serving.py only connect it to the rows and to habitd's engine.
"""
