import { render } from "preact";
import { App } from "./page/App";

render(<App />, document.body);
