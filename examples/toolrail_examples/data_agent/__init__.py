"""A data agent whose tools belong to two teams. Neither app imports the other.

toolrail run toolrail_examples.data_agent.analysis toolrail_examples.data_agent.charts \\
    "Chart our monthly revenue, with a forecast for three more months."
"""
