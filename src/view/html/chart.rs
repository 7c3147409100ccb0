//! The template for a chart. Its bars are plain elements, so that they fit any width without a script.

use maud::{Markup, Render, html};

use crate::view::chart::{Bar, Chart};
use crate::view::words;

impl Render for Chart {
    fn render(&self) -> Markup {
        let step = words::span(self.step_seconds);
        html! {
            figure {
                figcaption { (self.title) " " small { "per " (step.trim_start_matches("1 ")) } }
                (plot(self))
                (legend(self))
                (as_table(self))
            }
        }
    }
}

fn plot(chart: &Chart) -> Markup {
    let top = chart.top_of_scale();
    html! {
        div.plot aria-hidden="true" {
            div.scale {
                span { (chart.amount(top)) }
                span { (chart.amount(top / 2.0)) }
                span { "0" }
            }
            div.bars {
                @for (index, bar) in chart.bars.iter().enumerate() {
                    div data-hint=(hint(chart, index, &chart.figures[index])) {
                        @for (layer, amount) in chart.visible_layers(bar) {
                            i class=(layer.colour) style=(format!("height:{:.1}%", amount / top * 100.0)) {}
                        }
                    }
                }
            }
            div.times {
                span { (chart.start_of_bar(0)) }
                span { (chart.start_of_bar(chart.bars.len())) }
            }
        }
    }
}

/// The text that appears while the pointer is over a bar.
fn hint(chart: &Chart, index: usize, bar: &Bar) -> String {
    let mut lines = vec![chart.start_of_bar(index)];
    for (layer, amount) in chart.visible_layers(bar) {
        lines.push(format!("{}: {}", layer.name, chart.amount(amount)));
    }
    lines.join("\n")
}

fn legend(chart: &Chart) -> Markup {
    html! {
        p.legend {
            @for (index, layer) in chart.layers.iter().enumerate() {
                @if chart.bars.iter().any(|bar| bar[index] > 0.0) {
                    span { i class=(layer.colour) {} (layer.name) }
                }
            }
        }
    }
}

/// The same figures for a keyboard, a finger or a screen reader, none of which can hover.
fn as_table(chart: &Chart) -> Markup {
    html! {
        details {
            summary aria-label={ (chart.title) " as a table" } { "Table" }
            div.scroll tabindex="0" role="region" aria-label=(chart.title) {
                table {
                    thead {
                        tr {
                            th { "From" }
                            @for layer in &chart.layers { th { (layer.name) } }
                        }
                    }
                    tbody {
                        @for (index, bar) in chart.figures.iter().enumerate() {
                            @if bar.iter().any(|amount| *amount > 0.0) {
                                tr {
                                    td { (chart.start_of_bar(index)) }
                                    @for amount in bar { td { (chart.amount(*amount)) } }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
