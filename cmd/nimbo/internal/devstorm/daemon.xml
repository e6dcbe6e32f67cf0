<?xml version="1.0" encoding="UTF-8"?>
<!-- ZooKeeper and the supervisor log to their output, which nimbo dev keeps in a file. -->
<Configuration shutdownHook="disable">
  <Appenders>
    <Console name="output">
      <PatternLayout pattern="%d{yyyy-MM-dd HH:mm:ss.SSS} %p %c{1} %m%n"/>
    </Console>
  </Appenders>
  <Loggers>
    <Root level="info">
      <AppenderRef ref="output"/>
    </Root>
  </Loggers>
</Configuration>
