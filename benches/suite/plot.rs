//! Two small line charts as SVG.

const WIDTH: f64 = 280.0;
const HEIGHT: f64 = 150.0;

fn panel(
    left: f64,
    title: &str,
    x_title: &str,
    points: &[(f64, f64)],
    scale: fn(f64) -> f64,
    digits: usize,
) -> String {
    let (first, last) = (scale(points[0].0), scale(points[points.len() - 1].0));
    let top = points.iter().map(|it| it.1).fold(0.0, f64::max) * 1.25;
    let place = |(x, y): (f64, f64)| {
        (25.0 + (scale(x) - first) / (last - first) * (WIDTH - 50.0), HEIGHT * (1.0 - y / top))
    };
    let line: String =
        points.iter().map(|it| place(*it)).map(|(x, y)| format!("{x:.0},{y:.0} ")).collect();
    let mark = |point: &(f64, f64)| {
        let ((x, y), (size, value)) = (place(*point), point);
        format!(
            r##"<circle cx="{x:.0}" cy="{y:.0}" r="3.5" fill="#1f6feb"/><text x="{x:.0}" y="{:.0}">{value:.digits$}</text><text x="{x:.0}" y="{}">{size}</text>"##,
            y - 9.0,
            HEIGHT + 16.0
        )
    };
    let (marks, middle): (String, _) = (points.iter().map(mark).collect(), WIDTH / 2.0);
    format!(
        r##"<g transform="translate({left},36)"><text x="{middle}" y="-16" font-weight="bold">{title}</text>
<path d="M0,0V{HEIGHT}H{WIDTH}" fill="none" stroke="#888"/><text x="-9" y="{HEIGHT}">0</text>
<polyline points="{line}" fill="none" stroke="#1f6feb" stroke-width="2"/>
{marks}
<text x="{middle}" y="{}">{x_title}</text></g>"##,
        HEIGHT + 34.0
    )
}

pub fn draw(costs: &[(f64, f64)], memory: &[(f64, f64)]) -> String {
    let costs = panel(
        30.0,
        "Controller CPU per join, ms",
        "members in the ledger (log scale)",
        costs,
        f64::log10,
        2,
    );
    let memory = panel(360.0, "Controller memory, MiB", "live links", memory, |x| x, 0);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="670" height="235" font-family="sans-serif" font-size="12" text-anchor="middle">
<rect width="670" height="235" fill="#fff"/>
{costs}
{memory}
</svg>
"##
    )
}
