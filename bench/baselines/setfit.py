"""SetFit: a body tuned on pairs of examples, and a logistic head with a cross-validated penalty."""

import math
import tempfile
import time
from statistics import median

from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold

from baselines.clock import Clock
from baselines.encoders import body_for
from baselines.workload import Answers, Workload, singly

RATE = 1e-4
ITERATIONS = 20  # pairs of either kind for each example, as in the paper
STRENGTHS = [100, 10, 1000, 1]  # scikit-learn's C; a tie goes to the first
HEAD_SHARE = 0.04  # of the time
PROBED = 16


def answer(workload: Workload) -> Answers:
    inputs, labels = workload.inputs, [one.value for one in workload.expected]
    body, start = body_for(inputs), time.monotonic()
    model = SetFitModel.from_pretrained(str(body), device="cpu")
    # Updating a large vocabulary's vectors would take most of each step.
    model.model_body[0].auto_model.get_input_embeddings().requires_grad_(False)

    _, [probe_ms] = singly(model.encode, [inputs[:PROBED]])
    for_head = probe_ms / 1000 * len(inputs) / PROBED + HEAD_SHARE * workload.seconds
    batch = 16 if median(map(len, inputs)) < 500 else 4  # long texts would get few steps
    steps = math.ceil(2 * ITERATIONS * len(inputs) / batch)
    clock = Clock(start + workload.seconds - for_head, steps, RATE)
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            output_dir=folder,
            batch_size=batch,
            num_iterations=ITERATIONS,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        rows = Dataset.from_dict({"text": inputs, "label": labels})
        trainer = Trainer(model, settings, train_dataset=rows)
        trainer.st_trainer.callback_handler.add_callback(clock)
        trainer.train_embeddings(inputs, labels)

    folds = KFold(min(5, len(inputs)))
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": STRENGTHS}, cv=folds)
    model.model_head = search.fit(model.encode(inputs), labels).best_estimator_
    seconds = time.monotonic() - start
    outputs, ms = singly(lambda text: str(model.predict([text])[0]), workload.asked)
    details = {"steps": clock.steps, **search.best_params_}
    return Answers(outputs=outputs, ms=ms, seconds=seconds, details=details)
