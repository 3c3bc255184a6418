//! Draws as SVG what the layout has placed. Names reach only this file's escaping, and never the
//! layout's own languages.

use layout::core::format::{ClipHandle, RenderBackend};
use layout::core::geometry::Point;
use layout::core::style::StyleAttr;
use pilotlight_profile::text::printable;

const MARGIN: f64 = 24.0;
const LEGEND_FONT: f64 = 15.0;
const MAX_LEGEND_CHARS: usize = 200;
/// The longest side, in points, that PDF readers must take.
const MAX_PAGE: f64 = 14_400.0;

pub(super) struct Card {
    pub(super) lines: Vec<String>,
    pub(super) font: f64,
    pub(super) share: f64,
}

pub(super) struct Stroke {
    pub(super) share: f64,
    pub(super) dotted: bool,
    /// The cards at its ends.
    pub(super) upper: usize,
    pub(super) lower: usize,
    /// Whether its head is at the upper one.
    pub(super) upward: bool,
}

/// The `properties` of a box or an arrow are its index here.
#[derive(Default)]
pub(super) struct Canvas {
    pub(super) cards: Vec<Card>,
    pub(super) strokes: Vec<Stroke>,
    /// The middle and the size of each card.
    places: Vec<(Point, Point)>,
    arrows: String,
    boxes: String,
    /// Left, top, right and bottom.
    bounds: Option<[f64; 4]>,
}

impl Canvas {
    pub(super) fn finish(self, legend: &[String]) -> String {
        let [left, top, right, bottom] = self.bounds.unwrap_or_default();
        let (mut head, mut width, mut y) = (String::new(), right - left, MARGIN);
        for line in legend {
            let line: String = printable(line).chars().take(MAX_LEGEND_CHARS).collect();
            y += LEGEND_FONT * 1.4;
            width = width.max(text_width(&line, LEGEND_FONT));
            head += &text(Point::new(MARGIN, y), &line, LEGEND_FONT, "start");
        }
        let (width, height) = (width + 2.0 * MARGIN, y + bottom - top + 2.0 * MARGIN);
        let scale = (MAX_PAGE / width.max(height)).min(1.0);
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' \
             viewBox='0 0 {width} {height}'><rect width='{width}' height='{height}' fill='#fff'/>\
             {head}<g transform='translate({} {})'>{}{}</g></svg>",
            width * scale,
            height * scale,
            MARGIN - left,
            y + MARGIN - top,
            self.arrows,
            self.boxes,
        )
    }

    /// Where an arrow passes, from the top down. It crosses each row of boxes straight and bends only
    /// between rows, so that it goes behind none. Both ends are straight for the length of a head.
    fn route(&self, upper: (Point, Point), between: &[Point], lower: (Point, Point)) -> Vec<Point> {
        let half_row = |y: f64| {
            let row = self.places.iter().filter(|place| (place.0.y - y).abs() < 12.0);
            row.map(|place| place.1.y / 2.0).fold(0.0, f64::max)
        };
        let end = |(middle, size): (Point, Point), towards: Option<&Point>, down: f64| {
            let aside = towards.map_or(0.0, |point| point.x - middle.x);
            let x = middle.x + 0.45 * size.x * (aside / size.x).tanh();
            [size.y / 2.0, half_row(middle.y) + 12.0].map(|y| Point::new(x, middle.y + down * y))
        };
        let mut points = end(upper, between.first(), 1.0).to_vec();
        for &Point { x, y } in between {
            points.extend([Point::new(x, y - half_row(y)), Point::new(x, y + half_row(y))]);
        }
        points.extend(end(lower, between.last(), -1.0).into_iter().rev());
        points
    }

    fn cover(&mut self, Point { x, y }: Point) {
        let [left, top, right, bottom] = self.bounds.unwrap_or([x, y, x, y]);
        self.bounds = Some([left.min(x), top.min(y), right.max(x), bottom.max(y)]);
    }
}

impl RenderBackend for Canvas {
    fn draw_rect(
        &mut self,
        corner: Point,
        size: Point,
        _: &StyleAttr,
        properties: Option<String>,
        _: Option<ClipHandle>,
    ) {
        let Some(card) = named(&self.cards, properties) else { return };
        let (fill, line) = (heat(card.share, [248, 248, 246], [250, 205, 195]), ink(card.share));
        self.boxes += &format!(
            "<rect x='{}' y='{}' width='{}' height='{}' fill='{fill}' stroke='{line}'/>",
            corner.x, corner.y, size.x, size.y
        );
        for (line, row) in card.lines.iter().zip(0..) {
            let y = corner.y + 5.0 + card.font * (0.95 + 1.2 * f64::from(row));
            self.boxes += &text(Point::new(corner.x + size.x / 2.0, y), line, card.font, "middle");
        }
        self.places.push((corner.add(size.scale(0.5)), size));
        self.cover(corner);
        self.cover(corner.add(size));
    }

    /// Only arrows have text in the layout.
    fn draw_text(&mut self, middle: Point, label: &str, _: &StyleAttr) {
        if !label.is_empty() {
            let width = text_width(label, 9.0);
            let (x, y) = (middle.x - width / 2.0, middle.y - 5.5);
            self.boxes +=
                &format!("<rect x='{x}' y='{y}' width='{width}' height='11' fill='#fff'/>");
            self.boxes += &text(middle.add(Point::new(0.0, 3.0)), label, 9.0, "middle");
            self.cover(middle.add(Point::new(width / 2.0, 0.0)));
        }
    }

    /// Between its ends, the second of each pair is a place that the layout has kept free.
    fn draw_arrow(
        &mut self,
        path: &[(Point, Point)],
        _: bool,
        _: (bool, bool),
        _: &StyleAttr,
        properties: Option<String>,
        _: &str,
    ) {
        let (Some(stroke), [_, between @ .., _]) = (named(&self.strokes, properties), path) else {
            return;
        };
        let (Some(upper), Some(lower)) =
            (self.places.get(stroke.upper), self.places.get(stroke.lower))
        else {
            return;
        };
        let between: Vec<Point> = between.iter().map(|pair| pair.1).collect();
        let mut points = self.route(*upper, &between, *lower);
        if stroke.upward {
            points.reverse();
        }
        let (colour, width) = (ink(stroke.share), 0.8 + 5.0 * stroke.share);
        let Some(tip) = points.pop() else { return };
        let length = (6.0 + width) * if stroke.upward { 1.0 } else { -1.0 };
        let mut curve = format!("M{} {}", points[0].x, points[0].y);
        for (from, to) in points.iter().zip(&points[1..]) {
            let middle = from.y.midpoint(to.y);
            curve += &format!("C{} {middle} {1} {middle} {1} {2}", from.x, to.x, to.y);
        }
        let dashes = if stroke.dotted { "3 3" } else { "none" };
        self.arrows += &format!(
            "<path d='{curve}V{base}' fill='none' stroke='{colour}' stroke-width='{width}' \
             stroke-dasharray='{dashes}'/><path d='M{} {} l{side} {length} H{}Z' fill='{colour}'/>",
            tip.x,
            tip.y,
            tip.x - length * 0.5,
            base = tip.y + length,
            side = length * 0.5,
        );
        points.into_iter().for_each(|point| self.cover(point));
    }

    fn draw_line(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_circle(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn create_clip(&mut self, _: Point, _: Point, _: usize) -> ClipHandle {
        0
    }
}

fn named<T>(all: &[T], properties: Option<String>) -> Option<&T> {
    all.get(properties?.parse::<usize>().ok()?)
}

/// `content` must be printable.
fn text(Point { x, y }: Point, content: &str, font: f64, anchor: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<text x='{x}' y='{y}' font-size='{font}' text-anchor='{anchor}'>{content}</text>")
}

/// About right for DejaVu Sans, and rather too much than too little.
pub(super) fn text_width(text: &str, font: f64) -> f64 {
    let ems = text.chars().map(|c| match c {
        'i' | 'j' | 'l' | 'f' | 't' | 'r' | 'I' | ' ' | '.' | ',' | ':' | '/' | '(' | ')' => 0.39,
        'm' | 'w' | 'M' | 'W' | '%' | '@' | '…' => 1.0,
        'a'..='z' | '0'..='9' | '_' | '*' => 0.64,
        _ => 0.8,
    });
    ems.sum::<f64>() * font
}

fn ink(share: f64) -> String {
    heat(share, [150, 150, 145], [185, 20, 0])
}

fn heat(share: f64, cold: [u8; 3], hot: [u8; 3]) -> String {
    let warmth = (share * 2.0).min(1.0).sqrt();
    let mix = |n: usize| (f64::from(cold[n]) * (1.0 - warmth) + f64::from(hot[n]) * warmth) as u8;
    format!("#{:02x}{:02x}{:02x}", mix(0), mix(1), mix(2))
}
