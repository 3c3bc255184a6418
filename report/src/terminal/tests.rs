use proptest::prelude::*;

use super::*;

fn text(table: &Table, screen: Screen) -> String {
    let mut out = Vec::new();
    table.write(screen, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn window(width: usize) -> Screen {
    Screen { width: Some(width), ..Screen::PLAIN }
}

fn pods() -> Table {
    let mut table = Table::new([
        Column::right("CPU").style(style::FIGURE),
        Column::left("NODE").optional(1),
        Column::left("POD").shorten(Shorten::Middle, 12),
        Column::left("WHY").wrap(20).or_below(),
    ]);
    table.row(["1.5", "worker-1", "checkout-7d9f8b6c5-x2x4z", "it has no frame pointers"]);
    table.row(["12.25", "東京", "a\u{1b}[2Jb", "-"]);
    table
}

/// Wide characters take two columns, and an escape code in a name is spelled out.
#[test]
fn pipe_gets_every_cell_whole() {
    let expected = "  CPU  NODE      POD                       WHY
  1.5  worker-1  checkout-7d9f8b6c5-x2x4z  it has no frame pointers
12.25  東京      a\\u{1b}[2Jb               -
";
    assert_eq!(text(&pods(), Screen::PLAIN), expected);
}

#[test]
fn narrow_window_moves_cells_below_and_then_hides_columns() {
    let expected = "  CPU  NODE      POD
  1.5  worker-1  checkout-…c5-x2x4z
  why: it has no frame pointers
12.25  東京      a\\u{1b}[2Jb
";
    assert_eq!(text(&pods(), window(35)), expected);
    let narrow = text(&pods(), window(24));
    assert!(narrow.contains("no room for NODE") && !narrow.contains("worker"), "{narrow}");
}

#[test]
fn colour_moves_no_column() {
    let coloured = text(&pods(), Screen { colour: true, ..window(60) });
    assert!(coloured.contains("\u{1b}[36m1.5\u{1b}[0m"), "{coloured:?}");
    let codes = regex::Regex::new("\u{1b}\\[[0-9;]*m").unwrap();
    assert_eq!(codes.replace_all(&coloured, ""), text(&pods(), window(60)));
}

#[test]
fn prose_hangs_from_its_label_and_keeps_a_url_whole() {
    let mut out = Vec::new();
    let prose = "cannot reach http://collector.example:4040 (start one, or pass --collector)";
    window(30).write_labelled(&mut out, style::BAD, "error: ", prose).unwrap();
    let expected = "error: cannot reach
       http://collector.example:4040
       (start one, or pass
       --collector)
";
    assert_eq!(String::from_utf8(out).unwrap(), expected);
}

#[test]
fn shortened_function_keeps_its_own_name() {
    let cases = [
        (
            "std::vector<std::pair<int, long>, std::allocator<int>>::push_back(int const&)",
            "std::vector<…>::push_back(…)",
        ),
        ("<alloc::vec::Vec<u8> as core::ops::drop::Drop>::drop", "<…Vec<…> as …Drop>::drop"),
        ("k8s.io/apiserver/pkg/server.(*Handler).ServeHTTP.func1", "…(*Handler).ServeHTTP.func1"),
        ("org.springframework.web.servlet.Dispatcher.doDispatch", "…servlet.Dispatcher.doDispatch"),
        ("shop.billing.Invoice.handle (billing.py)", "…Invoice.handle (billing.py)"),
        ("a_very_long_function_name_without_any_parts", "a_very_long_fun…hout_any_parts"),
    ];
    for (name, expected) in cases {
        assert_eq!(Shorten::Function.apply(name, 30), expected);
    }
}

proptest! {
    #[test]
    fn shortened_text_fits(name in "[a-c東é<>()\\[\\]:./ -]{0,60}", width in 0..40_usize) {
        for how in [Shorten::End, Shorten::Start, Shorten::Middle, Shorten::Function] {
            let short = how.apply(&name, width);
            prop_assert!(short.width() <= width, "{short}");
            prop_assert!(short == name || short.contains('…') || width == 0, "{short}");
        }
    }
}
