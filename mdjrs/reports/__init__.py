"""Pictures, charts, self-contained HTML pages and the dashboard."""
