"""What `explain` advises for a text."""

from gpufix.explanation import explain


def fix(text):
    """The first finding's fix. Empty if there is no finding."""
    return "".join(finding.fix for finding in explain(text).findings[:1])
