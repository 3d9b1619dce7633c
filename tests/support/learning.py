"""Measures one spec, as `gpufix learn` does."""

from packaging.requirements import Requirement

from gpufix.measurement.learner import Learner


def learn_spec(spec, platform, indexes, root):
    """The builds on the default index that match; new ones are measured into `root`."""
    learner = Learner(indexes, root)
    learner.learn_listed(Requirement(spec), "pypi", platform)
    if learner.failures:
        raise learner.failures[0]
    return learner.added + learner.known
