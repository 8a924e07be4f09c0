"""The ratios as an SVG bar chart: for each workload, mqttflow beside its best peer."""

ROW, LEFT, WIDEST = 56, 110, 470


def draw(rows: list[tuple[str, str, float]]) -> str:
    """`rows` hold a workload, its peer, and how many times faster mqttflow is."""
    unit, height = WIDEST / max(1, *(ratio for *_, ratio in rows)), ROW * len(rows) + 48
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" style="font: 13px sans-serif">',
        f'<rect width="720" height="{height}" fill="#fff"/>',
        '<text x="16" y="26" font-weight="bold">Speed, with the best peer of each workload as 1</text>',
    ]
    for n, (workload, peer, ratio) in enumerate(rows):
        top = 44 + ROW * n
        parts.append(f'<text x="16" y="{top + 26}">{workload}</text>')
        for y, length, colour, label in (
            (top, ratio * unit, "#4f46e5", f"mqttflow {ratio:.1f}x"),
            (top + 22, unit, "#b4b8c5", peer),
        ):
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="19" rx="3" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + length + 8:.0f}" y="{y + 14}">{label}</text>')
    return "\n".join([*parts, "</svg>\n"])
