//! Draws sections as one page, which has no script and loads nothing.

use std::fmt::{self, Display, Write};

use super::{Block, Cell, Item, Section, Table, Tone, explain, report, words};
use crate::base::time::Time;
use crate::ledger::capacity::{CapacityPlan, Growth};
use crate::ledger::report::period::timestamp;
use crate::ledger::report::{Explanation, Report};

/// What the reader asked for, and when.
pub struct Page<'a> {
    pub since: &'a str,
    pub until: Option<&'a str>,
    pub growth: Growth,
    pub now: Time,
    pub troubles: Vec<&'static str>,
}

impl Page<'_> {
    pub fn status(&self, report: &Report, plan: &CapacityPlan) -> Result<String, fmt::Error> {
        let mut ranges = String::from("<nav class=ranges aria-label='Time range'>");
        for (since, label) in RANGES {
            let current = if since == self.since && self.until.is_none() { " aria-current=true" } else { "" };
            write!(ranges, "<a href='?since={since}'{current}>{label}</a>")?;
        }
        ranges.push_str("</nav>");
        let subject = report.period.map_or(String::new(), |period| words::period("Requests", Some(period)));
        self.draw(&subject, &ranges, &report::sections(report, Some(plan), &self.troubles))
    }

    pub fn explanation(&self, explanation: &Explanation) -> Result<String, fmt::Error> {
        let back = "<nav class=ranges><a href='./'>Back to the status</a></nav>";
        self.draw(&format!("Request {}", explanation.entry.id), back, &explain::sections(explanation))
    }

    /// Links are relative, so that the page also works under a path of another proxy.
    fn draw(&self, subject: &str, controls: &str, sections: &[Section]) -> Result<String, fmt::Error> {
        let mut out = String::from(HEAD);
        write!(out, "<header><h1>{LOGO}warmfront</h1><p>{}</p>{controls}</header><main>", Text(subject))?;
        for section in sections {
            match section.title {
                "" => out.push_str("<section>"),
                title => write!(out, "<section id={}><h2>{title}</h2>", anchor(title))?,
            }
            section.blocks.iter().try_for_each(|block| self.block(&mut out, block))?;
            if section.title.is_empty() && sections.len() > 1 {
                out.push_str("<nav class=contents aria-label=Sections>");
                sections[1..]
                    .iter()
                    .try_for_each(|Section { title, .. }| write!(out, "<a href=#{}>{title}</a>", anchor(title)))?;
                out.push_str("</nav>");
            }
            out.push_str("</section>");
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(self.range()).finish();
        let (version, now, query) = (env!("CARGO_PKG_VERSION"), words::time(timestamp(self.now)), Text(&query));
        write!(
            out,
            "</main><footer><form action=explain><label>Explain a request <input name=id required size=26 \
             placeholder='x-warmfront-request-id'></label><button>Explain</button></form>\
             <p>warmfront {version} · this replica, as of {now} UTC · <a href='report.json?{query}'>report.json</a> · \
             <a href='plan.json?{query}'>plan.json</a> · <a href=metrics>metrics</a></p></footer></body></html>"
        )?;
        Ok(out)
    }

    fn range(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [("since", self.since)].into_iter().chain(self.until.map(|until| ("until", until)))
    }

    fn block(&self, out: &mut String, block: &Block) -> fmt::Result {
        match block {
            Block::Tiles(tiles) => facts(out, "tiles", tiles),
            Block::Facts(list) => facts(out, "facts", list),
            Block::Items(items) => {
                out.push_str("<ul class=items>");
                items.iter().try_for_each(|each| item(out, each))?;
                out.write_str("</ul>")
            }
            Block::Table(rows) => table(out, rows),
            Block::Note(text) => write!(out, "<p class=note>{}</p>", Prose(text)),
            Block::Charts(charts) => {
                out.push_str("<div class=charts>");
                charts.iter().try_for_each(|chart| chart.draw(out))?;
                out.write_str("</div>")
            }
            Block::GrowthForm => {
                out.push_str("<form class=growth action='#capacity'>");
                self.range().try_for_each(|(name, value)| {
                    write!(out, "<input type=hidden name={name} value='{}'>", Text(value))
                })?;
                write!(
                    out,
                    "<label>CapacityPlan for <input name=growth type=number min=0.01 max=10000 step=any value={}> times the \
                     traffic</label><button>CapacityPlan</button></form>",
                    self.growth.times()
                )
            }
            Block::Folded(heading, inner) => {
                write!(out, "<details class=folded><summary>{heading}</summary>")?;
                self.block(out, inner)?;
                out.write_str("</details>")
            }
        }
    }
}

fn anchor(title: &str) -> String {
    title.to_lowercase().replace(' ', "-")
}

fn facts(out: &mut String, class: &str, facts: &[(&str, Cell)]) -> fmt::Result {
    write!(out, "<dl class={class}>")?;
    facts.iter().try_for_each(|(label, value)| write!(out, "<div><dt>{label}</dt><dd>{value}</dd></div>"))?;
    out.write_str("</dl>")
}

fn item(out: &mut String, item: &Item) -> fmt::Result {
    write!(out, "<li class={}><strong>{}</strong><p>{}</p>", item.tone, Prose(&item.title), Prose(&item.advice))?;
    for (text, example) in &item.cases {
        write!(out, "<small>{}", Prose(text))?;
        example.iter().try_for_each(|id| write!(out, " · <a href='explain?id={}'>example</a>", Text(id)))?;
        out.push_str("</small>");
    }
    out.write_str("</li>")
}

fn table(out: &mut String, table: &Table) -> fmt::Result {
    write!(out, "<div class=scroll tabindex=0 role=region aria-label='{}'><table><thead><tr>", table.caption)?;
    table.columns.iter().try_for_each(|column| write!(out, "<th>{column}"))?;
    out.push_str("<tbody>");
    for row in &table.rows {
        out.push_str(if row[0].text.is_empty() { "<tr class=continued>" } else { "<tr>" });
        row.iter().zip(table.columns).try_for_each(|(cell, column)| write!(out, "<td data-name='{column}'>{cell}"))?;
    }
    out.write_str("</table></div>")
}

impl Display for Cell {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "<span class={}>{}", self.tone, Prose(&self.text))?;
        if let Some(share) = self.meter {
            write!(out, "<span class=meter><i style='width:{:.0}%'></i></span>", share.clamp(0.0, 1.0) * 100.0)?;
        }
        out.write_str("</span>")?;
        if self.detail.is_empty() { Ok(()) } else { write!(out, "<small>{}</small>", Prose(&self.detail)) }
    }
}

impl Display for Tone {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(["bad", "warning", "plain", "good"][*self as usize])
    }
}

/// Safe between tags, and in a quoted attribute.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '<' | '>' | '&' | '"' | '\'' => write!(out, "&#{};", u32::from(letter)),
            _ => out.write_char(letter),
        })
    }
}

/// Text in which backticks mark code.
struct Prose<'a>(&'a str);

impl Display for Prose<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        while let Some((before, (code, after))) =
            rest.split_once('`').and_then(|(before, tail)| Some((before, tail.split_once('`')?)))
        {
            write!(out, "{}<code>{}</code>", Text(before), Text(code))?;
            rest = after;
        }
        Text(rest).fmt(out)
    }
}

const RANGES: [(&str, &str); 4] = [("1h", "Hour"), ("24h", "Day"), ("7d", "Week"), ("all", "All")];
const HEAD: &str = concat!(
    "<!doctype html><html lang=en><head><meta charset=utf-8><title>warmfront</title><link rel=icon href='data:,'>",
    "<meta name=viewport content='width=device-width, initial-scale=1'><style>",
    include_str!("page.css"),
    "</style></head><body>"
);
/// A warm front, as weather maps draw it.
const LOGO: &str =
    "<svg viewBox='0 0 30 16' aria-hidden=true><path d='M0 12h3a5 5 0 0 1 10 0h4a5 5 0 0 1 10 0h3v2H0z'/></svg>";
