"""What the user should know about a step. A finding is one function in the `RULES` of a file."""

from tb_opgraph.frameworks.tensorflow.findings import doubts, gaps, model
from tb_opgraph.frameworks.tensorflow.findings.facts import StepFacts
from tb_opgraph.model.finding import Finding


def find_findings(facts: StepFacts) -> list[Finding]:
    return [found for rule in (*model.RULES, *gaps.RULES, *doubts.RULES) for found in rule(facts)]
