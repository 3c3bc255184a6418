import { render } from "preact";
import "./flame/theme.css";
import "./page/page.css";
import "./page/controls.css";
import { Gate } from "./page/Gate";
import { restoreTheme } from "./page/ThemeButton";

restoreTheme();
render(<Gate />, document.body);
