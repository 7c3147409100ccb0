//! The README's chart: bars on a logarithmic scale, readable on light and dark.

/// A request's name, and each proxy's multiple of nginx's CPU.
pub type Group = (&'static str, Vec<(&'static str, f64)>);

pub fn draw(groups: &[Group]) -> String {
    let most = groups.iter().flat_map(|(_, bars)| bars).map(|(_, ratio)| *ratio).fold(10.0, f64::max);
    let mut shapes = String::from(
        r#"<text x="0" y="16" font-weight="600">CPU per request, as a multiple of nginx's (log scale)</text>"#,
    );
    let mut y = 34;
    for (request, bars) in groups {
        shapes += &format!(r#"<text x="0" y="{}">{request}</text>"#, y + 12);
        for (proxy, ratio) in bars {
            let width = (ratio * 2.0).ln().max(0.05) / (most * 2.0).ln() * 380.0;
            let colour = if *proxy == "warmfront" { "#e8710a" } else { "#9aa4b0" };
            shapes += &format!(r#"<rect x="170" y="{y}" width="{width:.0}" height="14" rx="2" fill="{colour}"/>"#);
            shapes += &format!(r#"<text x="{:.0}" y="{}">{proxy} {ratio:.1}</text>"#, width + 176.0, y + 12);
            y += 18;
        }
        y += 12;
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{y}" font-family="sans-serif" font-size="13" fill="#768390">{shapes}</svg>"##
    ) + "\n"
}
